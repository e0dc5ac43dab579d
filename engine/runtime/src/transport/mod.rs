//! Framed streams over QUIC with mutual TLS.
