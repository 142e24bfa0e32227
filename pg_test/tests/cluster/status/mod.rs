//! What the views say can be believed: in an outage, under stock apply, and in any encoding.

mod arguments;
mod culprits;
mod encodings;
mod outage;
mod overlap;
mod stock_errors;
