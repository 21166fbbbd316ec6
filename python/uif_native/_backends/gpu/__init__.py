"""What the HIP and OpenCL back ends share: all but the driver and the kernels of the products."""
