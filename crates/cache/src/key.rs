//! How entries are named.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Image,
    StandIn,
    Session,
    Runtime,
    Auditor,
    Resident,
    Command,
}

impl Kind {
    fn prefix_and_suffix(self) -> (&'static str, &'static str) {
        match self {
            Self::Image => ("image", ""),
            Self::StandIn => ("stand-in", ".so"),
            Self::Session => ("session", ""),
            Self::Runtime => ("runtime", ".so"),
            Self::Auditor => ("auditor", ".so"),
            Self::Resident => ("resident", ""),
            Self::Command => ("bulkhead", ""),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key {
    kind: Kind,
    hash: blake3::Hash,
}

impl Key {
    /// `inputs` must determine the entry's bytes.
    pub fn new(kind: Kind, inputs: &[&[u8]]) -> Self {
        let mut hasher = blake3::Hasher::new();
        for input in inputs {
            hasher.update(blake3::hash(input).as_bytes());
        }
        Self { kind, hash: hasher.finalize() }
    }

    pub(crate) fn file_name(&self) -> String {
        let (prefix, suffix) = self.kind.prefix_and_suffix();
        format!("{prefix}-{}{suffix}", &self.hash.to_hex()[..40])
    }
}
