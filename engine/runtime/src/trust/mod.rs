//! Credentials and roles.
