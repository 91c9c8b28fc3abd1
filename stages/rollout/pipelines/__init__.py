"""The steps of generation that differ between the model families, behind the interface ChunkPipeline."""
