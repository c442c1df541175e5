//! `shuffle-service`, `shuffle-apps` and `fetch`, as processes.

mod commands;
mod fixture;
mod survival;
