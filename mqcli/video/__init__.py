"""Video input and output: demuxing, decoding, frame conversion and MP4 encoding."""
