"""One module for each family of SDKs, with `wrap` and `binding_of`. None is imported before its SDK's client comes."""
