"""Recording a step as a graph of tensor operations, and compiling, caching and verifying that graph."""
