"""The gRPC server of Maptools. Its interface is proto/maptools/v1/service.proto."""
