// A tool that NVTX loads through NVTX_INJECTION64_PATH, as it loads Nsight. It prints each mark on a line.
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include <cinttypes>
#include <cstdio>
#include <set>
#include <string>

namespace {

// A domain's handle is the address of its name.
nvtxDomainHandle_t CreateDomain(const char* name) {
  static std::set<std::string> names;
  return reinterpret_cast<nvtxDomainHandle_t>(const_cast<char*>(names.emplace(name).first->c_str()));
}

void Mark(nvtxDomainHandle_t domain, const nvtxEventAttributes_t* mark) {
  if (mark->messageType != NVTX_MESSAGE_TYPE_ASCII || mark->payloadType != NVTX_PAYLOAD_TYPE_UNSIGNED_INT64) return;
  std::printf("%s: %s: %" PRIu64 "\n", reinterpret_cast<const char*>(domain), mark->message.ascii,
              mark->payload.ullValue);
}

}  // namespace

extern "C" int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table) {
  const auto* callbacks = static_cast<const NvtxExportTableCallbacks*>(get_table(NVTX_ETID_CALLBACKS));
  NvtxFunctionTable functions = nullptr;
  unsigned count = 0;
  if (callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &functions, &count) == 0) return 0;
  *functions[NVTX_CBID_CORE2_DomainCreateA] = reinterpret_cast<NvtxFunctionPointer>(CreateDomain);
  *functions[NVTX_CBID_CORE2_DomainMarkEx] = reinterpret_cast<NvtxFunctionPointer>(Mark);
  return 1;
}
