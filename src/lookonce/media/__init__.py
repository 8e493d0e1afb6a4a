"""Reading of images, video files, cameras and streams, and writing of video. Images are upright RGB arrays."""
