"""Writing a trained model in a form that runs without captune."""
