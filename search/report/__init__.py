"""All that people read: the terminal, TensorBoard, the report and comparisons."""
