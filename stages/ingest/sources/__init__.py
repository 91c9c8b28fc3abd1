"""The sources of photos on disk: directories, videos and reconstructions."""
