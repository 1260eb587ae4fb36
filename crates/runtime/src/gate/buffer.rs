//! Cells, buffers and strings that are lent for one call.

use super::call::{Argument, Call};
use super::formula::Scope;
use crate::compartment::Room;
use crate::fault::{Cause, Failure};
use crate::window::code::callback_door;
use crate::window::copy::{host_string_len, read_host_number, write_host_number};
use bulkhead_abi::contract::Param;

/// What the library gets for the token in parameter `index`. Using it as a pointer faults.
pub fn token(index: usize) -> u64 {
    0x100 + 16 * index as u64
}

impl Call<'_> {
    #[inline(always)]
    pub fn lend_cells(&mut self) -> Result<(), Failure> {
        for cell in &self.signature.cells {
            let host = self.arguments[cell.index].host;
            let value = if cell.flow.enters() && host != 0 {
                read_host_number(host, cell.scalar.size())?
            } else {
                0
            };
            let inside = if cell.needed || host != 0 { self.visit.lend(8)?.start } else { 0 };
            if inside != 0 {
                self.visit.window().write(inside, value)?;
            }
            self.arguments[cell.index] = Argument { host, inside, before: value, after: value };
        }
        Ok(())
    }

    #[inline(always)]
    pub fn lend_buffers(&mut self) -> Result<(), Failure> {
        for buffer in &self.signature.buffers {
            let host = self.arguments[buffer.index].host;
            if host == 0 {
                continue;
            }
            let room = self.visit.lend(self.size(&buffer.size)?)?;
            if buffer.flow.enters() {
                self.visit.window().copy_in(room.start, host, room.len)?;
                self.bytes_in += room.len;
            }
            if buffer.flow.leaves() {
                self.visit.set_fence(room)?;
            }
            self.arguments[buffer.index] =
                Argument { host, inside: room.start, before: room.len, after: 0 };
        }
        Ok(())
    }

    pub fn lend_others(&mut self) -> Result<(), Failure> {
        let (visit, window) = (self.visit, self.visit.window());
        for &index in &self.signature.others {
            let host = self.arguments[index].host;
            self.arguments[index].inside = match &self.signature.function.params[index] {
                _ if host == 0 => 0,
                Param::Kept { object, slot, loan, .. } => {
                    self.lend_kept(*object, *slot, loan, host)?
                }
                Param::String { max } => {
                    let len =
                        host_string_len(host, *max)?.ok_or(&Cause::NoRoom("a string this long"))?;
                    let room = visit.lend(len + 1)?;
                    window.copy_in(room.start, host, len)?;
                    window.write(room.start + len, 0_u8)?;
                    room.start
                }
                Param::Callback(_) => callback_door(index).into(),
                _ => token(index),
            };
        }
        Ok(())
    }

    /// Reads each cell once, and works out from those copies how much of each buffer goes back.
    #[inline(always)]
    pub fn check_arguments(&mut self) -> Result<(), Failure> {
        for cell in &self.signature.cells {
            let argument = &mut self.arguments[cell.index];
            if cell.flow.leaves() && argument.inside != 0 {
                argument.after = self.visit.window().read(argument.inside)?;
            }
        }
        for buffer in &self.signature.buffers {
            let argument = self.arguments[buffer.index];
            if buffer.flow.leaves() && argument.host != 0 {
                self.visit.check_fence(Room { start: argument.inside, len: argument.before })?;
                self.arguments[buffer.index].after =
                    self.filled(buffer.filled.as_ref(), argument.before)?;
            }
        }
        Ok(())
    }

    #[inline(always)]
    pub fn return_arguments(&self) -> Result<(), Failure> {
        for buffer in self.signature.buffers.iter().filter(|buffer| buffer.flow.leaves()) {
            let argument = self.arguments[buffer.index];
            // SAFETY: the host lent the buffer for writing, and `after` is no more than its size.
            unsafe {
                self.visit.window().copy_out(argument.inside, argument.host, argument.after)
            }?;
        }
        for cell in self.signature.cells.iter().filter(|cell| cell.flow.leaves()) {
            let argument = self.arguments[cell.index];
            if argument.host != 0 {
                // SAFETY: the host lent the cell for writing.
                unsafe { write_host_number(argument.host, cell.scalar.size(), argument.after) }?;
            }
        }
        Ok(())
    }
}
