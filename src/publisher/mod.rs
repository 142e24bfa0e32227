//! Ordinary connections to a subscription's publisher, and what is asked over them. Any process
//! can use them, and the publisher needs no extension.

pub mod connection;
pub mod session;
pub mod status;
