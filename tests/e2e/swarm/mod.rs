//! The swarm, recordings, and the simulator against a real control plane.

mod playing;
mod reality;
mod recording;
