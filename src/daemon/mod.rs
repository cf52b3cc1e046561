//! `ebbtide run`: the loop, with a Lease, a server and signals around it.
