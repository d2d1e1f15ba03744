//! Whose type some data has. Only the user's own can be padded or laid out anew.

use crate::model::chunk::BackingKind;
use crate::model::layout::{Language, Layout};
use crate::model::names::{Frame, is_library};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    User,
    Kernel,
    /// A language's runtime or standard library.
    Library,
}

/// How the names start of the types and globals of Go, HotSpot and glibc.
const RUNTIME_NAMES: &str =
    "runtime. runtime/ sync. sync/ internal/ Klass< malloc_state main_arena _IO_FILE __pthread_";
/// Java's classes are named without their packages, so these are the JDK's that threads commonly write.
const JDK_CLASSES: &str = "AbstractQueuedSynchronizer ArrayBlockingQueue AtomicBoolean AtomicInteger AtomicLong \
    AtomicReference ConcurrentHashMap ConcurrentLinkedQueue ConcurrentSkipListMap ForkJoinPool ForkJoinTask HashMap \
    LinkedBlockingQueue Random ReentrantLock ReentrantReadWriteLock StampedLock Striped64 Thread ThreadPoolExecutor";

/// `name` is the type's, or where no layout is known, that of the variable or type at the root of the data's name.
pub fn owner_of(name: &str, layout: Option<&Layout>, kind: Option<BackingKind>) -> Owner {
    let file = layout.and_then(|layout| layout.file.clone());
    let is_java = layout.is_some_and(|layout| layout.language == Language::Java);
    if kind == Some(BackingKind::Kernel) {
        Owner::Kernel
    } else if is_library(&Frame { function: Some(name.into()), file, ..Frame::default() })
        || RUNTIME_NAMES.split(' ').any(|start| name.starts_with(start))
        || (is_java && JDK_CLASSES.split(' ').any(|class| name.split('$').next() == Some(class)))
    {
        Owner::Library
    } else {
        Owner::User
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_users_own_types_are_theirs() {
        for (name, language, file, owner) in [
            ("stats", Language::C, "stats.c", Owner::User),
            ("timespec", Language::C, "/usr/include/time.h", Owner::Library),
            ("runtime.schedt", Language::Go, "proc.go", Owner::Library),
            ("Striped64$Cell", Language::Java, "", Owner::Library),
            ("Thread", Language::Cpp, "thread.h", Owner::User),
        ] {
            let (name, file, members) = (name.into(), Some(file.into()), Vec::new());
            let layout =
                Layout { name, is_typedef: false, language, size: 8, file, source_line: None, members };
            assert_eq!(owner_of(&layout.name, Some(&layout), None), owner, "{}", layout.name);
        }
        assert_eq!(owner_of("file", None, Some(BackingKind::Kernel)), Owner::Kernel);
    }
}
