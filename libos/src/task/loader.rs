//! `execve`: loads an ELF program and its interpreter, or a script's, into new memory.

use elf::abi::{EM_X86_64, ET_DYN, ET_EXEC, PF_R, PF_W, PF_X, PT_INTERP, PT_LOAD};
use elf::{ElfBytes, endian::LittleEndian, file::Class, segment::ProgramHeader};
use linux_raw_sys::auxvec::*;
use wallet_libos_pal::cpu::{self, Bases, Context, Vectors};
use wallet_libos_pal::{SPACE_END, prot};
use zerocopy::IntoBytes;

use super::signal::{Action, IGNORE};
use super::{AlternateStack, InitialStack, Program, frame};
use crate::fs::path::Path;
use crate::fs::{Node, proc};
use crate::kernel::USER;
use crate::memory::{FileView, Memory, READ_WRITE, STACK, pages};
use crate::prelude::*;

/// The most that arguments and environment may take, pointers included.
pub const MAX_ARGUMENTS: usize = 2 << 20;
/// How many scripts may interpret one another, and how much of a first line counts, as in Linux.
const MAX_SCRIPTS: usize = 4;
const MAX_SCRIPT_LINE: usize = 256;
/// Where a position-independent program goes, with room above for its heap.
const PROGRAM_BASE: u64 = 4 << 30;
const HWCAP2_FSGSBASE: u64 = 2;

/// An ELF file in memory.
struct Loaded {
    base: u64,
    end: u64,
    entry: u64,
    headers: u64,
    header_count: u64,
    interpreter: Option<Vec<u8>>,
}

/// Replaces the running thread's program by one in the empty `memory`, or fails and changes nothing.
pub fn execute(
    thread: &Rc<Thread>,
    memory: Rc<Memory>,
    mut node: Node,
    path: &[u8],
    mut arguments: Vec<Vec<u8>>,
    environment: &[Vec<u8>],
) -> Result<()> {
    let mut current = path.to_vec();
    for depth in 0.. {
        let Some(mut words) = view_program(&node, |file| Ok(script_line(file.bytes)))? else {
            break;
        };
        ensure(depth < MAX_SCRIPTS, ELOOP)?;
        let interpreter = words.first().ok_or(ENOEXEC)?.clone();
        node = Path::new(&interpreter).find(thread, 0)?;
        words.push(core::mem::replace(&mut current, interpreter));
        arguments.splice(..arguments.len().min(1), words);
    }
    memory.map_zeros(STACK, READ_WRITE);
    let program = view_program(&node, |file| load(&memory, file, PROGRAM_BASE))?;
    memory.start_heap(program.end);
    let interpreter = match &program.interpreter {
        Some(path) => Some(view_program(&Path::new(path).find(thread, 0)?, |file| {
            load(&memory, file, 0)
        })?),
        None => None,
    };
    let base = interpreter
        .as_ref()
        .map_or(0, |interpreter| interpreter.base);
    let (rsp, stack) = build_stack(&memory, &program, base, path, [&arguments, environment])?;

    let mut context = Context::default();
    context.registers.rip = interpreter.unwrap_or(program).entry;
    context.registers.rsp = rsp;
    context.registers.rflags = frame::INITIAL_FLAGS;
    thread.abandon_futexes();
    thread.context.replace(context);
    thread.memory.replace(memory);
    thread.set_name(path.rsplit(|&byte| byte == b'/').next().unwrap_or_default());
    thread.process.program.replace(Program { node, stack });
    forget_old_program(thread);
    Ok(())
}

fn view_program<T>(node: &Node, action: impl FnOnce(&FileView) -> Result<T>) -> Result<T> {
    node.permit(linux::X_OK)?;
    node.view(action).map_err(|_| EACCES)?
}

/// The interpreter that a script names, and its one argument if it has one.
fn script_line(bytes: &[u8]) -> Option<Vec<Vec<u8>>> {
    let start = bytes[..bytes.len().min(MAX_SCRIPT_LINE)].strip_prefix(b"#!")?;
    let line = start
        .split(|&byte| byte == b'\n' || byte == 0)
        .next()?
        .trim_ascii();
    let words = line
        .splitn(2, u8::is_ascii_whitespace)
        .filter(|word| !word.is_empty());
    Some(words.map(|word| word.trim_ascii().into()).collect())
}

fn load(memory: &Memory, file: &FileView, hint: u64) -> Result<Loaded> {
    let elf = ElfBytes::<LittleEndian>::minimal_parse(file.bytes).map_err(|_| ENOEXEC)?;
    let header = elf.ehdr;
    ensure(
        header.class == Class::ELF64 && header.e_machine == EM_X86_64,
        ENOEXEC,
    )?;
    let all = elf.segments().ok_or(ENOEXEC)?;
    let segments: Vec<_> = all
        .iter()
        .filter(|segment| segment.p_type == PT_LOAD)
        .collect();
    for segment in &segments {
        let small = [segment.p_vaddr, segment.p_memsz, segment.p_offset]
            .iter()
            .all(|&n| n < SPACE_END);
        let congruent = segment.p_vaddr % PAGE_SIZE == segment.p_offset % PAGE_SIZE;
        ensure(
            small && congruent && segment.p_filesz <= segment.p_memsz,
            ENOEXEC,
        )?;
    }
    let start = segments.iter().map(|s| s.p_vaddr).min().ok_or(ENOEXEC)? & !(PAGE_SIZE - 1);
    let length = segments
        .iter()
        .map(|s| s.p_vaddr + s.p_memsz)
        .max()
        .ok_or(ENOEXEC)?
        - start;
    let place = match header.e_type {
        ET_EXEC => pages(start, length)?,
        ET_DYN => memory.find_free(hint, length)?,
        _ => return Err(ENOEXEC),
    };
    ensure(memory.is_free(place.clone()), ENOMEM)?;
    let base = place.start.wrapping_sub(start);
    for segment in &segments {
        load_segment(memory, file, segment, base.wrapping_add(segment.p_vaddr))?;
    }
    let entry = base.wrapping_add(header.e_entry);
    ensure(place.contains(&entry), ENOEXEC)?;
    let holder = segments
        .iter()
        .find(|s| (s.p_offset..s.p_offset + s.p_filesz).contains(&header.e_phoff));
    let interpreter = all
        .iter()
        .find(|segment| segment.p_type == PT_INTERP)
        .map(|segment| {
            let bytes = elf.segment_data(&segment).map_err(|_| ENOEXEC)?;
            Ok(core::ffi::CStr::from_bytes_until_nul(bytes)
                .map_err(|_| ENOEXEC)?
                .to_bytes()
                .into())
        });
    Ok(Loaded {
        base,
        end: place.end,
        entry,
        headers: holder.map_or(0, |s| {
            base.wrapping_add(s.p_vaddr + header.e_phoff - s.p_offset)
        }),
        header_count: header.e_phnum.into(),
        interpreter: interpreter.transpose()?,
    })
}

fn load_segment(
    memory: &Memory,
    file: &FileView,
    segment: &ProgramHeader,
    address: u64,
) -> Result<()> {
    let bits = [
        (PF_R, prot::READ),
        (PF_W, prot::WRITE),
        (PF_X, prot::EXECUTE),
    ];
    let protection = bits
        .iter()
        .filter(|(flag, _)| segment.p_flags & flag != 0)
        .map(|(_, bit)| bit)
        .sum();
    let slack = address % PAGE_SIZE;
    let filled = pages(address - slack, slack + segment.p_filesz)?;
    let whole = pages(address - slack, slack + segment.p_memsz)?;
    memory.map_file(filled.clone(), protection, file, segment.p_offset - slack);
    memory.map_zeros(filled.end..whole.end, protection);
    if segment.p_memsz > segment.p_filesz && protection & prot::WRITE != 0 {
        let end = address + segment.p_filesz;
        memory.write_bytes(end, &vec![0; (filled.end - end) as usize])?;
    }
    Ok(())
}

/// Lays out the arguments, the environment and the auxiliary vector. Gives the stack pointer.
fn build_stack(
    memory: &Memory,
    program: &Loaded,
    interpreter: u64,
    path: &[u8],
    lists: [&[Vec<u8>]; 2],
) -> Result<(u64, InitialStack)> {
    let mut random = [0; 16];
    cpu::fill_random(&mut random);
    let extras: [&[u8]; 3] = [path, b"x86_64", &random];
    let strings = lists
        .iter()
        .flat_map(|list| list.iter().map(Vec::as_slice))
        .chain(extras);
    let mut next = STACK.end - 8 - strings.map(|string| string.len() as u64 + 1).sum::<u64>();
    let bottom = next;
    let mut push = |string: &[u8]| {
        let address = next;
        next += string.len() as u64 + 1;
        memory.write_bytes(address, string).map(|()| address)
    };
    let mut words = vec![lists[0].len() as u64];
    for list in lists {
        for string in list {
            words.push(push(string)?);
        }
        words.push(0);
    }
    let auxiliary = [
        (AT_EXECFN, push(extras[0])?),
        (AT_PLATFORM, push(extras[1])?),
        (AT_RANDOM, push(extras[2])?),
        (AT_PHDR, program.headers),
        (AT_PHENT, size_of::<elf::segment::Elf64_Phdr>() as u64),
        (AT_PHNUM, program.header_count),
        (AT_ENTRY, program.entry),
        (AT_BASE, interpreter),
        (AT_PAGESZ, PAGE_SIZE),
        (AT_CLKTCK, SECOND / proc::TICK),
        (AT_HWCAP2, HWCAP2_FSGSBASE),
        (AT_MINSIGSTKSZ, Vectors::SIZE as u64 + 1024),
        (AT_UID, USER.into()),
        (AT_EUID, USER.into()),
        (AT_GID, USER.into()),
        (AT_EGID, USER.into()),
        (AT_SECURE, 0),
        (AT_NULL, 0),
    ];
    let size = |list: &[Vec<u8>]| list.iter().map(|s| s.len() as u64 + 1).sum::<u64>();
    let (between, pointers) = (bottom + size(lists[0]), words.as_bytes().len() as u64);
    words.extend(
        auxiliary
            .into_iter()
            .flat_map(|(key, value)| [key.into(), value]),
    );
    let stack = (bottom - words.as_bytes().len() as u64) & !15;
    memory.write_bytes(stack, words.as_bytes())?;
    let parts = InitialStack {
        arguments: bottom..between,
        environment: between..between + size(lists[1]),
        auxiliary: stack + pointers..stack + words.as_bytes().len() as u64,
    };
    Ok((stack, parts))
}

fn forget_old_program(thread: &Rc<Thread>) {
    let process = &thread.process;
    process
        .threads()
        .iter()
        .filter(|other| !Rc::ptr_eq(other, thread))
        .for_each(|other| other.remove());
    thread.id.set(process.id.get());
    process.leader.replace(Rc::downgrade(thread));
    process.independent.set(true);
    for fd in process.files.numbers() {
        if process.files.closes_on_exec(fd as i32) == Ok(true) {
            drop(process.close(fd as i32));
        }
    }
    for action in process
        .actions
        .borrow_mut()
        .iter_mut()
        .filter(|action| action.handler != IGNORE)
    {
        *action = Action::default();
    }
    // The timers of `setitimer`, which have negative keys, are kept.
    process.timers.borrow_mut().retain(|&key, _| key < 0);
    thread.alternate_stack.set(AlternateStack::default());
    thread.clear_at_exit.set(0);
    Vectors::initial().load();
    Bases::default().load();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_line_has_at_most_one_argument() {
        let words = |text: &str| script_line(text.as_bytes()).map(|words| words.join(&b'|'));
        assert_eq!(
            words("#! /usr/bin/env  a b \necho"),
            Some(b"/usr/bin/env|a b".into())
        );
        assert_eq!(words("#!/bin/sh\r\n"), Some(b"/bin/sh".into()));
        assert_eq!(words("#!\n"), Some(Vec::new()));
        assert_eq!(words("echo"), None);
    }
}
