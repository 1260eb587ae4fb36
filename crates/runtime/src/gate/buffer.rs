//! Cells, buffers and strings that are lent for one call.

use super::call::Call;
use super::expression::Scope;
use crate::compartment::Room;
use crate::fault::Failure;
use crate::window::code::callback_door;
use crate::window::copy::{host_string_len, read_host_number, write_host_number};
use bulkhead_abi::contract::Param;

/// What the library gets for the token in parameter `index`. Using it as a pointer faults.
pub fn token(index: usize) -> u64 {
    0x100 + 16 * index as u64
}

impl Call<'_> {
    #[inline]
    pub fn read_cells(&mut self) -> Result<(), Failure> {
        for (param, argument) in self.function.params.iter().zip(&mut self.arguments) {
            if let Param::Cell { scalar, flow, .. } = param
                && flow.enters()
                && argument.host != 0
            {
                argument.before = read_host_number(argument.host, scalar.size())?;
                argument.after = argument.before;
            }
        }
        Ok(())
    }

    #[inline]
    pub fn lend_arguments(&mut self) -> Result<(), Failure> {
        let (visit, window) = (self.visit, self.visit.window());
        for (index, param) in self.function.params.iter().enumerate() {
            let mut argument = self.arguments[index];
            argument.inside = match param {
                Param::Scalar(_) | Param::Object(_) => continue,
                Param::Cell { needed, .. } if *needed || argument.host != 0 => {
                    let room = visit.lend(8)?;
                    window.write(room.start, argument.before)?;
                    room.start
                }
                Param::Kept { object, slot, loan, .. } => {
                    self.lend_kept(*object, *slot, loan, argument.host)?
                }
                Param::Cell { .. } => 0,
                _ if argument.host == 0 => 0,
                Param::Buffer(buffer) => {
                    let room = visit.lend(self.size(&buffer.size)?)?;
                    if buffer.flow.enters() {
                        window.copy_in(room.start, argument.host, room.len)?;
                        self.bytes_in += room.len;
                    }
                    if buffer.flow.leaves() {
                        visit.set_fence(room)?;
                    }
                    argument.before = room.len;
                    room.start
                }
                Param::String { max } => {
                    let len = host_string_len(argument.host, *max)?
                        .ok_or(Failure::NoRoom("a string this long"))?;
                    let room = visit.lend(len + 1)?;
                    window.copy_in(room.start, argument.host, len)?;
                    window.write(room.start + len, 0_u8)?;
                    room.start
                }
                Param::Token => token(index),
                Param::Callback(_) => callback_door(index).into(),
            };
            self.arguments[index] = argument;
        }
        Ok(())
    }

    /// Reads each cell once, and works out from those copies how much of each buffer goes back.
    #[inline]
    pub fn check_arguments(&mut self) -> Result<(), Failure> {
        let params = &self.function.params;
        for (param, argument) in params.iter().zip(&mut self.arguments) {
            if matches!(param, Param::Cell { flow, .. } if flow.leaves()) && argument.inside != 0 {
                argument.after = self.visit.window().read(argument.inside)?;
            }
        }
        for (index, param) in params.iter().enumerate() {
            let argument = self.arguments[index];
            if let Param::Buffer(buffer) = param
                && buffer.flow.leaves()
                && argument.host != 0
            {
                self.visit.check_fence(Room { start: argument.inside, len: argument.before })?;
                self.arguments[index].after =
                    self.filled(buffer.filled.as_ref(), argument.before)?;
            }
        }
        Ok(())
    }

    #[inline]
    pub fn return_arguments(&self) -> Result<(), Failure> {
        for (param, argument) in self.function.params.iter().zip(&self.arguments) {
            // SAFETY: the host lent each for writing, and `after` is no more than a buffer's size.
            unsafe {
                match param {
                    _ if argument.host == 0 => {}
                    Param::Cell { scalar, flow, .. } if flow.leaves() => {
                        write_host_number(argument.host, scalar.size(), argument.after)?;
                    }
                    Param::Buffer(buffer) if buffer.flow.leaves() => {
                        self.visit.window().copy_out(
                            argument.inside,
                            argument.host,
                            argument.after,
                        )?;
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }
}
