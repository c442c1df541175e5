//! The service and the client together, on loopback and on real files.

mod client;
mod faults;
mod fetching;
mod fixture;
mod isolation;
mod lifetime;
mod load;
mod monitoring;
mod paths;
mod recovery;
