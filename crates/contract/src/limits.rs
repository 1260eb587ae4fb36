//! Limits of the language, beyond those of the tables.

pub const MAX_FILE_SIZE: usize = 4 << 20;
/// Bytes in a name, a number or the library's SONAME.
pub const MAX_WORD: usize = 255;
pub const MAX_POINTERS: u8 = 8;
/// Attributes of one declaration, once every `using` name is replaced.
pub const MAX_ATTRIBUTES: usize = 64;
pub const MAX_ARGUMENTS: usize = 16;
pub const MAX_CALLBACK_PARAMS: usize = 6;
/// The gates evaluate expressions by recursion, on the host's stack.
pub const MAX_DEPTH: usize = 32;
/// Operands and operators in one expression.
pub const MAX_TERMS: usize = 256;
/// Tokens in all attributes, counted at each use, so that `using` cannot multiply the work.
pub const MAX_ATTRIBUTE_TOKENS: usize = 1 << 21;
/// Terms in all compiled expressions.
pub const MAX_TOTAL_TERMS: usize = 1 << 21;
/// Bytes of a condition's text that are kept for the log.
pub const MAX_QUOTE: usize = 200;
pub const DEFAULT_STRING_SIZE: u32 = 1 << 20;
/// Bytes in a string or a constant array.
pub const MAX_CONSTANT_SIZE: u32 = 1 << 30;
