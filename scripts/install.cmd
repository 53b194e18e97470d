@echo off
rem Installs Delineo into .venv on Windows, with the extras named in %1 (for example "[torch]").
setlocal
cd /d "%~dp0.."
set "UV_UNMANAGED_INSTALL=%CD%\.uv\bin"
set "PATH=%PATH%;%UV_UNMANAGED_INSTALL%"
where uv >nul 2>nul || powershell -NoProfile -ExecutionPolicy Bypass -Command "irm https://astral.sh/uv/install.ps1 | iex" || exit /b 1

set /p version=<.python-version
.venv\Scripts\python.exe --version 2>nul | findstr /b /l /c:"Python %version%." >nul || uv venv --quiet --clear .venv || exit /b 1

set "install=uv pip install --quiet --compile-bytecode --python .venv"
echo Installing Delineo%~1 into .venv
echo "%~1" | findstr /l "densecrf all" >nul || goto delineo
%install% setuptools wheel cython || exit /b 1
%install% --no-build-isolation pydensecrf2 || exit /b 1
:delineo
%install% --editable ".%~1"
