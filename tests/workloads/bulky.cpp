// Each copy of this file's object adds about a megabyte of DWARF. Its own symbols are all local, so any
// number of copies link together.
#include <functional>
#include <future>
#include <map>
#include <regex>
#include <sstream>
#include <unordered_map>

namespace {
__attribute__((used)) std::string count_words(const std::string &text) {
    std::map<std::string, int> ordered;
    std::unordered_map<std::string, std::function<int()>> getters;
    std::regex word("[a-z]+");
    for (std::sregex_iterator at(text.begin(), text.end(), word), end; at != end; ++at)
        getters[at->str()] = [count = ++ordered[at->str()]] { return count; };
    std::ostringstream out;
    for (auto &[name, getter] : getters)
        out << name << std::async(getter).get();
    return out.str();
}
}
