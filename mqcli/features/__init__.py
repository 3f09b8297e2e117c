"""Per-step feature vectors of a video, their file formats, and the discovery of inputs."""
