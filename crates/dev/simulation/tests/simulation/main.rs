//! Real connections over tiny pipes in memory, on a paused clock.

// The harness.
mod app;
mod link;
mod order;
mod world;

// The topics.
mod budget;
mod callbacks;
mod floods;
mod seeded;
mod stalls;
