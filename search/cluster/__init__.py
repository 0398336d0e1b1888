"""The machines that trials run on. No other package imports Ray."""
