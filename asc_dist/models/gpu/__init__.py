"""The LCNN's training pass as Triton kernels. Each computes what its stock counterpart does, ties included.

At the papers' batch size the stock layers are hundreds of short passes over memory. Here a block is a dozen, around
cuDNN's 3 x 3 convolution. A feature map is (batch, bands, frames, channels), which a kernel sees as rows of channels.
"""
