//! Holds the scanner to the protocol as PostgreSQL documents it.

mod conversation;
mod frames;
mod malformed;
mod order;
mod properties;
mod publisher;
mod writing;
