//! Measures protected programs beside native ones.
