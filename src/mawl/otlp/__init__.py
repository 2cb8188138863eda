"""The OTLP wire formats. `protobuf`, `request` and `transcode` load the protobuf library, which is slow."""
