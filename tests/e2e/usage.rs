//! What attempts and executors used, and `hearth usage`.
