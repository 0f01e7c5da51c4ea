//! A pod's manifest, to the same with or without the sidecar. Nothing here does I/O.
