//! Scripted peers and handlers for emberwire's tests.
