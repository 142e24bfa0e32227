//! Where the two catalogs differ.
