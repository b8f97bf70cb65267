//! Tests of the SVSM on a model of the processor.

mod calls;
mod guest;
mod launch;
mod machine;
mod ownership;
mod report;
