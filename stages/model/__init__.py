"""The neural networks of the world model. They take and return tensors; `loading` reads and writes files.

Axes: B batch, T latent frames, F pixel frames, K references, C channels, (H, W) pixels, (h, w) the latent
grid, N text tokens, D the token width, d the attention head width. On the time axis, H and L are the history
length and the chunk length of the paper, in latent frames.
"""
