//! The `exec` and `posix_spawn` families. Inside libc they call each other directly, so each needs
//! an export of its own. Callers owe them what they owe libc's.

use super::original;
use super::program::Program;
use super::{Manner, launch};
use crate::process;
use crate::strings::Strings;
use std::arch::{asm, naked_asm};
use std::ffi::{c_char, c_int, c_long, c_void};

type Text = *const c_char;

/// `start` returns only if it fails.
fn exec(program: Program, given: Strings, start: impl Fn(Strings) -> c_int) -> c_int {
    let result = launch(Manner::Exec, program, given, &mut |environment| {
        start(environment);
        Err(process::errno())
    });
    process::set_errno(result.err().unwrap_or_default());
    -1
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execve(path: Text, arguments: Strings, given: Strings) -> c_int {
    // SAFETY: these are the caller's arguments, but for a valid environment.
    unsafe { exec(Program::path(path), given, |new| original::EXECVE.get()(path, arguments, new)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execvpe(name: Text, arguments: Strings, given: Strings) -> c_int {
    // SAFETY: as in `execve`.
    unsafe {
        exec(Program::searched(name), given, |new| original::EXECVPE.get()(name, arguments, new))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execv(path: Text, arguments: Strings) -> c_int {
    // SAFETY: as in `execve`.
    unsafe { execve(path, arguments, Strings::environ()) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execvp(name: Text, arguments: Strings) -> c_int {
    // SAFETY: as in `execve`.
    unsafe { execvpe(name, arguments, Strings::environ()) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fexecve(file: c_int, arguments: Strings, given: Strings) -> c_int {
    // SAFETY: as in `execve`.
    unsafe {
        exec(Program::at(file, c"".as_ptr()), given, |new| {
            original::FEXECVE.get()(file, arguments, new)
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execveat(
    directory: c_int,
    path: Text,
    arguments: Strings,
    given: Strings,
    flags: c_int,
) -> c_int {
    // SAFETY: as in `execve`.
    unsafe {
        exec(Program::at(directory, path), given, |new| {
            original::EXECVEAT.get()(directory, path, arguments, new, flags)
        })
    }
}

/// Exports a variadic function. The five arguments that came in registers are pushed where the
/// return address was, so that they and the rest form one vector for `$target`.
macro_rules! listed {
    ($name:ident, $target:ident) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            naked_asm!(
                "pop r11",
                "push r9", "push r8", "push rcx", "push rdx", "push rsi",
                "mov rsi, rsp",
                "push r11",
                "call {target}",
                "pop r11",
                "add rsp, 40",
                "push r11",
                "ret",
                target = sym $target,
            )
        }
    };
}

listed!(execl, execv);
listed!(execlp, execvp);
listed!(execle, exec_with_trailing_environment);

unsafe extern "C" fn exec_with_trailing_environment(path: Text, list: *const Text) -> c_int {
    // SAFETY: the list is a vector, and `execle` takes the environment after its null.
    unsafe {
        let arguments = Strings::new(list);
        execve(path, arguments, *list.add(arguments.iter().count() + 1).cast())
    }
}

macro_rules! spawning {
    ($name:ident, $original:ident, $program:path) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(
            pid: *mut libc::pid_t,
            name: Text,
            actions: *const c_void,
            attributes: *const c_void,
            arguments: Strings,
            given: Strings,
        ) -> c_int {
            // SAFETY: as in `execve`.
            unsafe {
                spawn($program(name), actions, given, |new| {
                    original::$original.get()(pid, name, actions, attributes, arguments, new)
                })
            }
        }
    };
}

spawning!(posix_spawn, SPAWN, Program::path);
spawning!(posix_spawnp, SPAWNP, Program::searched);

/// `start` returns zero or an `errno` value, and so does this.
unsafe fn spawn(
    program: Program,
    actions: *const c_void,
    given: Strings,
    start: impl Fn(Strings) -> c_int,
) -> c_int {
    // SAFETY: these are the caller's actions.
    let program = unsafe { program.after(actions) };
    let result =
        launch(Manner::Spawn, program, given, &mut |environment| match start(environment) {
            0 => Ok(()),
            error => Err(error),
        });
    result.err().unwrap_or_default()
}

/// Jumps rather than calls, because some system calls return on another stack.
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn syscall() {
    naked_asm!(
        "cmp edi, {execve}",
        "je {exec}",
        "cmp edi, {execveat}",
        "je {exec}",
        "mov r11, [rip + {original}]",
        "test r11, r11",
        "jz {early}",
        "jmp r11",
        execve = const libc::SYS_execve,
        execveat = const libc::SYS_execveat,
        exec = sym exec_by_number,
        original = sym original::SYSCALL,
        early = sym early_syscall,
    )
}

/// It calls the original `syscall`, in case another library's `execve` is what came here.
unsafe extern "C" fn exec_by_number(
    number: c_int,
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
) -> c_long {
    let (number, original) = (c_long::from(number), original::SYSCALL.get());
    // SAFETY: these are the kernel's arguments for the two calls.
    let result = unsafe {
        if number == libc::SYS_execve {
            exec(Program::path(a as _), Strings::new(c as _), |new| {
                original(number, a, b, new) as _
            })
        } else {
            exec(Program::at(a as _, b as _), Strings::new(d as _), |new| {
                original(number, a, b, c, new, e) as _
            })
        }
    };
    result.into()
}

/// Serves calls before this library's constructor. Allocators make them, and `dlsym` can allocate.
unsafe extern "C" fn early_syscall(
    number: c_long,
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
) -> c_long {
    let result: c_long;
    // SAFETY: the caller vouches for the call, which changes only these registers.
    unsafe {
        asm!("syscall", inlateout("rax") number => result, in("rdi") a, in("rsi") b, in("rdx") c,
            in("r10") d, in("r8") e, in("r9") f, lateout("rcx") _, lateout("r11") _, options(nostack));
    }
    if (-4095..0).contains(&result) {
        process::set_errno(-result as c_int);
        return -1;
    }
    result
}
