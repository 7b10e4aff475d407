//! Tower middleware that protects an origin from cache stampedes.
