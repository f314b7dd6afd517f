#pragma once

#include <string>
#include <string_view>

namespace gs {

// XXH3-128 as 32 hexadecimal digits. Files record it, so it never changes. It detects damage, not forgery.
std::string content_hash(std::string_view bytes);

}  // namespace gs
