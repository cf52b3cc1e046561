//! Why a pod waits, and why a node stays or goes.
