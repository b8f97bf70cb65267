//! Extended attributes. Writable files and folders have those of the namespace `user`.

use super::metadata::Target;
use crate::fs::{Inode, Node, Timestamp};
use crate::prelude::*;

fn inode(node: &Node) -> Result<&Rc<Inode>> {
    node.writable().map_err(|_| EOPNOTSUPP)
}

/// The node and the attribute's name, if the user may have the `access` (`R_OK` or `W_OK`).
fn find(t: &Thread, target: Target, name: u64, access: u32) -> Result<(Rc<Inode>, Vec<u8>)> {
    let limit = linux::XATTR_NAME_MAX as usize + 1;
    let name = t.memory().read_string(name, limit, ERANGE)?;
    ensure(!name.is_empty(), ERANGE)?;
    let node = target.node(t)?;
    let inode = inode(&node)?.clone();
    ensure(name.starts_with(b"user."), EOPNOTSUPP)?;
    ensure(name != b"user.", EINVAL)?;
    ensure(
        matches!(node.format(), linux::S_IFREG | linux::S_IFDIR),
        if access == linux::W_OK {
            EPERM
        } else {
            ENODATA
        },
    )?;
    node.permit(access).map(|()| (inode, name))
}

/// With no room, only tells how much is needed.
fn give(t: &Thread, bytes: &[u8], to: u64, room: u64) -> Result {
    if room != 0 {
        ensure(bytes.len() as u64 <= room, ERANGE)?;
        t.memory().write_bytes(to, bytes)?;
    }
    Ok(bytes.len() as u64)
}

pub fn get(t: &Thread, target: Target, name: u64, to: u64, room: u64) -> Result {
    let (inode, name) = find(t, target, name, linux::R_OK)?;
    let attributes = inode.attributes.borrow();
    give(t, attributes.get(&name).ok_or(ENODATA)?, to, room)
}

pub fn list(t: &Thread, target: Target, to: u64, room: u64) -> Result {
    let node = target.node(t)?;
    let attributes = inode(&node)?.attributes.borrow();
    let names = attributes.keys().flat_map(|name| name.iter().chain(&[0]));
    give(t, &names.copied().collect::<Vec<_>>(), to, room)
}

pub fn set(t: &Thread, target: Target, name: u64, from: u64, length: u64, flags: u32) -> Result {
    let known = linux::XATTR_CREATE | linux::XATTR_REPLACE;
    ensure(flags & !known == 0, EINVAL)?;
    ensure(length <= linux::XATTR_SIZE_MAX.into(), E2BIG)?;
    let (inode, name) = find(t, target, name, linux::W_OK)?;
    let value = t.memory().read_bytes(from, length as usize)?;
    let mut attributes = inode.attributes.borrow_mut();
    match attributes.contains_key(&name) {
        true => ensure(flags & linux::XATTR_CREATE == 0, EEXIST)?,
        false => ensure(flags & linux::XATTR_REPLACE == 0, ENODATA)?,
    }
    attributes.insert(name, value);
    inode.changed(Timestamp::now(t.kernel));
    Ok(0)
}

pub fn remove(t: &Thread, target: Target, name: u64) -> Result {
    let (inode, name) = find(t, target, name, linux::W_OK)?;
    inode.attributes.borrow_mut().remove(&name).ok_or(ENODATA)?;
    inode.changed(Timestamp::now(t.kernel));
    Ok(0)
}
