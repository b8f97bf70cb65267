//! The monitor's calls on the host, with the model's provider and callers, and a scripted gate.

mod answers;
mod app;
mod heap;
mod hostile;
mod life;
mod machine;
mod readable;
mod relay;
mod releases;
mod secrets;
