//! One program, so that it is linked once.

mod labels;
mod properties;
mod spellings;
mod tables;
