//! The project's tasks: lint, interop, bench, fuzz and codegen.

fn main() {}
