//! API objects as they come over the wire, and their reduction to domain types.
