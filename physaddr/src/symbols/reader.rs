//! The worker that names sites and variables. Debug information is read only for what is asked.

use std::ffi::{CStr, OsString};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use super::data::AccessName;
use super::namer::{CREDIT, SHARED_CREDIT};
use super::program::{Depth, Program, Restriction};
use super::symbol_lists::{ListFile, ListFiles};
use super::{BinaryFiles, ListSource, Request, data};
use crate::elf::debug_files::DebugSearch;
use crate::model::address::VirtAddr;
use crate::model::chunk::{Binary, BinaryId, BinaryKind, Location, ScriptCaller, Site, file_name};
use crate::model::layout::LayoutId;
use crate::model::names::{Frame, Idiom, Names, SiteName};
use crate::model::object::Object;
use crate::runtime::vocabulary::is_lock_function;
use crate::runtime::{is_library, is_library_binary, script};
use crate::sys::worker::{Cause, Service, note_subject};

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub request: Request,
    /// The same for all parts of one request.
    pub number: u64,
    pub restrictions: FxHashMap<BinaryId, Restriction>,
    /// No debug file or perf map is looked for.
    pub is_own_files_only: bool,
    pub debug_dirs: Vec<OsString>,
    /// Servers are set, and their client is not installed.
    pub lacks_debuginfod: bool,
    /// To look for in the request's binaries.
    pub symbol: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Reply {
    pub names: Names,
    pub symbols: Vec<Range<VirtAddr>>,
    /// The build ids of debug files that would give more.
    pub missing_ids: Vec<Vec<u8>>,
}

#[derive(Default)]
pub struct NameReader {
    search: Option<DebugSearch>,
    programs: FxHashMap<BinaryId, Option<Rc<Program>>>,
    lists: ListFiles,
    kernel: super::kernel::KernelNames,
    sent_layouts: FxHashSet<LayoutId>,
}

impl Service for NameReader {
    const NAME: &'static CStr = c"physaddr-names";
    type Request = Job;
    type Reply = Reply;

    fn answer(&mut self, job: Job) -> Reply {
        let search = self.search.get_or_insert_with(|| DebugSearch::new(&job.debug_dirs));
        let mut naming = Naming { job: &job, search, loaded: &mut self.programs, lists: &mut self.lists };
        let mut reply = Reply { names: Names::default(), symbols: Vec::new(), missing_ids: Vec::new() };
        reply.names.sites.extend(job.request.sites.iter().map(|(id, site)| (*id, naming.site(site))));
        for (variable, code) in &job.request.variables {
            let name = data::name_variable(&mut naming, *variable, *code);
            reply.names.variables.extend(name.map(|name| (*variable, name.into())));
        }
        for (id, object) in &job.request.objects {
            if let Object::Kernel(object) = object {
                reply.names.objects.extend(self.kernel.name(object).map(|name| (*id, name.into())));
            }
        }
        if let Some(symbol) = &job.symbol {
            for program in job.request.binaries.keys().filter_map(|binary| naming.program(*binary)) {
                reply.symbols.extend(program.find(symbol));
            }
        }
        let used = job.request.binaries.keys().filter_map(|binary| self.programs.get(binary)?.as_ref());
        for program in used {
            reply.missing_ids.extend(program.missing_id.clone());
            let layouts = program.debug.iter().flat_map(|debug| debug.take_layouts());
            reply.names.layouts.extend(layouts.filter(|(id, _)| self.sent_layouts.insert(*id)));
        }
        reply
    }
}

/// The work on one job. Each binary is read when it is first needed.
pub struct Naming<'a> {
    job: &'a Job,
    search: &'a DebugSearch,
    loaded: &'a mut FxHashMap<BinaryId, Option<Rc<Program>>>,
    lists: &'a mut ListFiles,
}

impl<'a> Naming<'a> {
    fn files(&self, binary: BinaryId) -> &'a BinaryFiles {
        &self.job.request.binaries[&binary]
    }

    fn restriction(&self, binary: BinaryId) -> Option<Restriction> {
        self.job.restrictions.get(&binary).copied()
    }

    /// Says whether the binary's files may be read at all. If so, any failure from here on is blamed on it.
    fn turn_to(&self, binary: BinaryId) -> bool {
        let is_allowed =
            self.restriction(binary).is_none_or(|restriction| restriction.depth != Depth::Nothing);
        if is_allowed {
            note_subject(binary.0);
        }
        is_allowed
    }

    pub fn program(&mut self, binary: BinaryId) -> Option<Rc<Program>> {
        let (files, depth) = (self.files(binary), self.restriction(binary).map(|own| own.depth));
        if files.elf.is_none() || !self.turn_to(binary) {
            return None;
        }
        let depth = if self.job.request.is_symbols_only { Some(Depth::OwnSymbols) } else { depth };
        let search = (!self.job.is_own_files_only).then_some(self.search);
        let program =
            self.loaded.entry(binary).or_insert_with(|| Program::load(files, depth, search).map(Rc::new));
        program.clone().filter(|program| program.is_unchanged())
    }
    fn list(&mut self, binary: BinaryId) -> Option<Rc<ListFile>> {
        let files = self.files(binary);
        let source: ListSource = files.list?;
        let is_allowed = matches!(source, ListSource::Kallsyms) || !self.job.is_own_files_only;
        if !is_allowed || !self.turn_to(binary) {
            return None;
        }
        self.lists.get(binary, source, files.root.as_ref(), self.job.number)
    }

    fn listed_frame(&mut self, location: Location, inside: VirtAddr) -> Option<Frame> {
        let list = self.list(location.binary)?;
        let sample = self.job.request.jit_samples.get(&location);
        if sample.is_some_and(|sample| sample.may_be_misnamed(list.written_ns())) {
            return None;
        }
        let (name, offset) = list.symbols.at(inside)?;
        let code = format!("{name}+{offset:#x}").into();
        Some(Frame { code, ..script::frame_of(name) })
    }

    /// Innermost first, and never empty.
    fn frames(&mut self, Location { binary, address }: Location, is_return: bool) -> Vec<Frame> {
        // A return address may already be on the next line.
        let inside = address - u64::from(is_return);
        let mut frames = self.program(binary).map(|program| program.frames_at(inside)).unwrap_or_default();
        frames.extend(self.listed_frame(Location { binary, address }, inside));
        if frames.is_empty() {
            frames.push(Frame::default());
        }
        let file_name = file_name(&self.files(binary).definition.path);
        let file_name = if file_name.is_empty() { "[unknown]" } else { file_name };
        for frame in frames.iter_mut().filter(|frame| frame.code.is_empty()) {
            frame.code = format!("{file_name}+{address}").into();
        }
        frames
    }

    /// The frames of the site's own instruction, innermost first, and never none.
    fn own_frames(&mut self, site: &Site) -> Vec<Frame> {
        match &site.method {
            Some(method) => {
                let frame: Frame = script::frame_of(method);
                let code =
                    format!("{} at {}", frame.function.as_deref().unwrap_or(method), site.code.address);
                vec![Frame { code: code.into(), ..frame }]
            }
            None => self.frames(site.code, false),
        }
    }

    fn site(&mut self, site: &Site) -> SiteName {
        let mut name: SiteName = self.native_site(site);
        let binary: &Binary = &self.files(site.code.binary).definition;
        // The user's own extension module has source lines, and so needs no function of the script.
        let is_users: bool = binary.kind == BinaryKind::Elf
            && name.frame.file.is_some()
            && !(is_library(&name.frame)
                || is_library_binary(binary)
                || script::is_interpreters_binary(&binary.path));
        if is_users && site.script.is_some() {
            // It can only be about the interpreter's code that called the extension.
            name.hint = None;
        }
        match &site.script {
            Some(ScriptCaller::Listed(entry)) if site.method.as_ref() != Some(entry) => {
                let frame: Frame = script::frame_of(entry);
                let caller = Frame { code: frame.function.clone().unwrap_or_default(), ..frame };
                if is_users || binary.kind == BinaryKind::Kernel {
                    name.stack.extend(name.stack.is_empty().then_some(caller));
                } else {
                    // With `-g`, the frames up to the script's own are within it too.
                    let position = name.stack.iter().position(|own| own.function == caller.function);
                    name.stack.drain(..position.map_or(name.stack.len(), |position| position + 1));
                    name.inlined.push(std::mem::replace(&mut name.frame, caller));
                    (name.is_script, name.hint) = (true, None);
                }
            }
            Some(ScriptCaller::Hidden(hint)) if !is_users && binary.kind != BinaryKind::Kernel => {
                name.hint = Some(hint.clone())
            }
            _ => {}
        }
        name
    }

    fn native_site(&mut self, site: &Site) -> SiteName {
        let mut inlined: Vec<Frame> = self.own_frames(site);
        // With its debug package, the C library has inlined frames of its own.
        let is_runtime = is_library_binary(&self.files(site.code.binary).definition);
        let own =
            inlined.iter().position(|frame| !is_runtime && !is_library(frame)).unwrap_or(inlined.len() - 1);
        let mut stack = inlined.split_off(own);
        let mut frame = stack.remove(0);
        let mut callers: Vec<(bool, Frame)> = Vec::new();
        for caller in &site.callers {
            // The C library's frames are in the way only of the call that entered it.
            let is_in_way = (is_runtime || is_library(&frame))
                && is_library_binary(&self.files(caller.binary).definition);
            let frames = self.frames(*caller, true).into_iter();
            callers.extend(frames.map(|frame| (is_in_way || is_library(&frame), frame)));
        }
        // Skip the wrappers, such as `std::mutex::lock`, between a library's function and the user's call.
        let first_own = callers.iter().position(|(is_wrapper, _)| !is_wrapper).filter(|_| stack.is_empty());
        // An unnamed function is a part of its caller, as far as anyone can tell.
        let is_wrapped = is_runtime || is_library(&frame) || frame.function.is_none();
        let wrappers = first_own.unwrap_or(callers.len()).max(frame.function.is_none().into());
        let wrappers = callers.iter().take(if is_wrapped { wrappers } else { 0 });
        let functions = inlined.iter().chain([&frame]).chain(wrappers.map(|(_, frame)| frame));
        let idiom = if functions.filter_map(|frame| frame.function.as_deref()).any(is_lock_function) {
            Some(Idiom::Lock)
        } else {
            self.program(site.code.binary).and_then(|program| program.idiom_at(site.code.address))
        };
        let AccessName { data, merged } =
            data::name_access(self, site, is_runtime || is_library(stack.last().unwrap_or(&frame)));
        // A library's functions are not shown, or have aliases that nobody needs to see.
        if let Some(merged) = merged
            && !is_runtime
            && !is_library(&frame)
        {
            frame = merged.frame(stack.last().unwrap_or(&frame));
            stack.clear();
        }
        stack.extend(callers.drain(first_own.unwrap_or(0)..).map(|(_, frame)| frame));
        let (data, why_unnamed) = match data {
            Ok(name) => (Some(Arc::new(name)), None),
            Err(reasons) => (None, Some(reasons.into())),
        };
        let mut hint: Option<String> = None;
        if data.is_none() || (frame.file.is_none() && stack.is_empty()) {
            for code in [&site.code].into_iter().chain(site.callers.first()) {
                hint = self.hint(code.binary, frame.function.is_some()).or(hint);
            }
        }
        SiteName {
            frame,
            inlined,
            stack,
            data,
            idiom,
            why_unnamed,
            hint: hint.map(Arc::from),
            is_script: false,
        }
    }

    fn hint(&mut self, id: BinaryId, has_function: bool) -> Option<String> {
        let binary = &self.files(id).definition;
        let path = &binary.path;
        let unopened = self.files(id).failure.map(|cause| Restriction { depth: Depth::Nothing, cause });
        if let Some(Restriction { depth, cause }) = self.restriction(id).or(unopened) {
            let (own, shared) = (CREDIT.as_secs(), SHARED_CREDIT.as_secs());
            let problem = match cause {
                Cause::OverTime => format!("takes over {own} s to read, or over {shared} s with the others'"),
                _ => cause.to_string(),
            };
            return Some(match depth {
                Depth::Nothing => format!("{path} {problem}, so it gives no names"),
                _ => format!("{path} has debug information that {problem}, so it is not used"),
            });
        }
        match binary.kind {
            BinaryKind::Elf if &**path == "[vdso]" => None,
            BinaryKind::Elf if self.program(id).is_some_and(|program| program.has_lines()) => None,
            BinaryKind::Elf if self.job.lacks_debuginfod => Some(format!(
                "{path} has no debug information: install debuginfod-find, through which DEBUGINFOD_URLS is used"
            )),
            BinaryKind::Elf => Some(format!(
                "{path} has no debug information: build it with -g, install its debug package, or give --debug-dir"
            )),
            BinaryKind::Unread if path.starts_with('/') => Some(format!(
                "{path} could not be read, or is not the file that ran; with its build id, --debug-dir can name it"
            )),
            BinaryKind::Jit if !has_function && !self.files(id).names_itself && self.list(id).is_none() => Some(
                "JIT code is named by /tmp/perf-PID.map: have the runtime write it, as `jcmd PID Compiler.perfmap` does".into(),
            ),
            BinaryKind::Kernel if self.list(id).is_some_and(|list| list.symbols.is_empty()) => {
                Some("kernel functions are named only with CAP_SYSLOG".into())
            }
            _ => None,
        }
    }
}
