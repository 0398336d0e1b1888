"""A model as a folder that captions with onnxruntime, numpy and Pillow alone."""
