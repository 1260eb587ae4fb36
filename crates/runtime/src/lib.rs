//! Windows, gates, the broker and rewind.
