# Real model servers. The CPU builds leave out gigabytes of CUDA.
conda_install llama.cpp 'llama.cpp=*=cpu*'
conda_install ollama 'ollama=*=cpu*'
