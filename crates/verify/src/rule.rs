//! The reasons for which an image is rejected.

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("rule {rule:?} is broken at offset {offset:#x}: {rule}")]
pub struct Rejection {
    pub rule: Rule,
    /// A place in the image file: the instruction or table entry at fault or, for
    /// [`Rule::BranchTarget`], where the branch lands.
    pub offset: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Rule {
    #[error("the file is not a whole image")]
    Header,
    #[error("the bytes are not a known instruction")]
    Encoding,
    #[error("a prefix is repeated, conflicts with another, or does not suit the instruction")]
    Prefix,
    #[error("the instruction is not on the allow-list")]
    Opcode,
    #[error("the instruction names a segment, control or debug register")]
    SystemRegister,
    #[error("a memory operand is not confined to the window")]
    Memory,
    #[error("a bit test on memory takes its offset from a register")]
    BitOffset,
    #[error("fs is used for something other than a slot's own purpose")]
    Slot,
    #[error("rsp is given a value that is not confined")]
    StackPointer,
    #[error("a displacement from rsp, or a step of it, is too large")]
    StackReach,
    #[error("a branch or a step comes before the last step of rsp has been probed")]
    StackProbe,
    #[error("a string instruction's registers are not confined")]
    String,
    #[error("a sequence that confines, looks up or saves MXCSR lacks a part")]
    Sequence,
    #[error("an indirect branch's target does not come from a lookup")]
    IndirectBranch,
    #[error("a direct branch leaves the code")]
    BranchRange,
    #[error("a direct branch lands inside an instruction or sequence")]
    BranchTarget,
    #[error("a table entry leads outside the code, or inside an instruction or sequence")]
    TableEntry,
    #[error("control can run off the end of the code")]
    End,
}
