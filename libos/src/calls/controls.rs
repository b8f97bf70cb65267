//! The settings of a thread: `prctl`, `arch_prctl` and `personality`.

use linux_raw_sys::prctl::*;
use linux_raw_sys::ptrace::{
    SECCOMP_MODE_FILTER, SECCOMP_MODE_STRICT, SECCOMP_SET_MODE_FILTER, SECCOMP_SET_MODE_STRICT,
};
use wallet_libos_pal::COMMON;
use wallet_libos_pal::cpu::Bases;

use crate::prelude::*;
use crate::task::seccomp;

pub fn arch_prctl(t: &Thread, operation: u32, argument: u64) -> Result {
    const SET_GS: u32 = 0x1001;
    const SET_FS: u32 = 0x1002;
    const GET_FS: u32 = 0x1003;
    const GET_GS: u32 = 0x1004;
    let bases = Bases::current();
    match operation {
        SET_FS | SET_GS if argument >= COMMON.end => return Err(EPERM),
        SET_FS => {
            Bases {
                fs: argument,
                ..bases
            }
            .load();
            crate::gramine::note_fs_base(t);
        }
        SET_GS => Bases {
            gs: argument,
            ..bases
        }
        .load(),
        GET_FS => return t.write(argument, bases.fs),
        GET_GS => return t.write(argument, bases.gs),
        _ => return Err(EINVAL),
    }
    Ok(0)
}

pub fn prctl(t: &Thread, option: u32, arguments: [u64; 4]) -> Result {
    match (option, arguments) {
        (PR_SET_NAME, [name, ..]) => t.set_name(&t.read_path(name)?),
        (PR_GET_NAME, [to, ..]) => return t.write(to, t.name.get()),
        // No process is ever dumped.
        (PR_GET_DUMPABLE | PR_SET_DUMPABLE, _) => {}
        (PR_SET_NO_NEW_PRIVS, [1, 0, 0, 0]) => t.no_new_privileges.set(true),
        (PR_GET_NO_NEW_PRIVS, [0, 0, 0, 0]) => return Ok(t.no_new_privileges.get().into()),
        (PR_GET_SECCOMP, _) => return Ok(t.seccomp.borrow().mode().into()),
        (PR_SET_SECCOMP, [mode, filter, ..]) => {
            return match u32::try_from(mode) {
                Ok(SECCOMP_MODE_STRICT) => seccomp::control(t, SECCOMP_SET_MODE_STRICT, 0, 0),
                Ok(SECCOMP_MODE_FILTER) => seccomp::control(t, SECCOMP_SET_MODE_FILTER, 0, filter),
                _ => Err(EINVAL),
            };
        }
        _ => return Err(EINVAL),
    }
    Ok(0)
}

/// The persona is kept and inherited, but changes nothing.
pub fn personality(t: &Thread, persona: u32) -> Result {
    let previous = t.persona.get();
    if persona != u32::MAX {
        t.persona.set(persona);
    }
    Ok(previous.into())
}
