//! Our fit rules and parsers, against the real scheduler and API server.

mod dice;
mod differential;
mod explaining;
mod generate;
mod oracle;
mod parsers;
