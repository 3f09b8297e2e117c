"""The data, training, calibration and export of the files in weights/."""
